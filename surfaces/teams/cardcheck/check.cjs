// Reads a JSON array of cards from stdin, and prints the validation errors of Microsoft's parser for each.
const { readFileSync } = require("node:fs");
// The package's main file cannot be loaded outside a bundler; its browser bundle can.
const { AdaptiveCard, SerializationContext, Versions } = require("adaptivecards/dist/adaptivecards.js");

const validationErrors = JSON.parse(readFileSync(0, "utf8")).map((payload) => {
  const context = new SerializationContext(Versions.v1_5);
  const card = new AdaptiveCard();
  card.parse(payload, context);
  const parseEvents = Array.from({ length: context.eventCount }, (_, i) => context.getEventAt(i));
  return [...parseEvents, ...card.validateProperties().validationEvents].map((event) => event.message);
});
console.log(JSON.stringify(validationErrors));
