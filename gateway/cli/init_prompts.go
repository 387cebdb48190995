package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/roomgate/roomgate/config"
)

// promptForSettings prompts for each setting that neither a flag nor the environment provides.
func (in *initializer) promptForSettings(prompter *prompter) (err error) {
	promptForFlag := func(flag, question string, answer *string) {
		if err == nil && !in.cmd.Flags().Changed(flag) {
			err = in.promptUntilValid(answer, func() (string, error) { return prompter.promptText(question, *answer) })
		}
	}
	promptForSetting := func(s *setting) {
		if s.value = strings.TrimSpace(cmp.Or(s.value, os.Getenv(s.variable))); err == nil && s.value == "" {
			err = in.promptUntilValid(&s.value, func() (string, error) {
				if s.isSecret {
					return prompter.promptSecret(s.question)
				}
				return prompter.promptText(s.question, "")
			})
		}
	}

	promptForFlag("team", "Your team's name", &in.team)
	promptForFlag("owner", "Your first name", &in.owner)
	if err == nil {
		err = in.choosePlatform(prompter)
	}
	if in.app == "teams" {
		promptForFlag("public-url", "The https address at which Teams can reach this gateway", &in.publicURL)
	}
	promptForFlag("room", "The first room's name", &in.room)
	if err == nil && prompter.lines != nil {
		in.cmd.PrintErrln("Leave blank whatever you don't have yet, and fill it in later in .env.")
	}
	for i := range in.settings {
		promptForSetting(&in.settings[i])
	}
	if in.hasChannels {
		promptForSetting(&in.channel)
	}
	promptForSetting(&in.agent)
	in.key.value = strings.TrimSpace(os.Getenv(keyVariable))
	if err == nil && in.key.value == "" && !in.cmd.Flags().Changed("register") {
		in.register, err = prompter.promptConfirmation("Your rooms send requests through their own agent on Jaibber. Register one now?")
	}
	if !in.register {
		promptForSetting(&in.key)
	}
	return err
}

func (in *initializer) choosePlatform(prompter *prompter) (err error) {
	choices, isFlagSet := strings.Join(config.ListTypes(in.kinds), ", "), in.cmd.Flags().Changed("surface")
	for answer := in.app; ; {
		if !isFlagSet {
			if answer, err = prompter.promptText("Platform ("+choices+")", in.app); err != nil {
				return err
			}
		}
		if index := slices.Index(config.ListTypes(in.kinds), strings.ToLower(answer)); index >= 0 {
			in.app, in.hasChannels = in.kinds[index].Type, in.kinds[index].ParseChannel != nil
			break
		}
		invalidErr := fmt.Errorf("%q is not a platform: choose from %s", answer, choices)
		if isFlagSet {
			return invalidErr
		}
		in.cmd.PrintErrln(invalidErr)
	}
	in.settings = slices.Clone(defaultAppSettings[in.app])
	in.applyOverrides(in.overrides)
	in.channel.variable, in.channel.question = formatVariableName(in.app, "channel"), "The room's channel, as a link or an id"
	return nil
}

// promptUntilValid repeats the prompt until answer causes no new validation error.
func (in *initializer) promptUntilValid(answer *string, promptForFlag func() (string, error)) (err error) {
	fallback, known := *answer, in.listValidationErrors()
	for {
		if *answer, err = promptForFlag(); err != nil {
			return err
		}
		added := slices.DeleteFunc(in.listValidationErrors(), func(validationErr string) bool { return slices.Contains(known, validationErr) })
		if len(added) == 0 {
			return nil
		}
		in.cmd.PrintErrln(added[0])
		*answer = fallback
	}
}

// listValidationErrors validates the current answers, ignoring empty variables.
func (in *initializer) listValidationErrors() (messages []string) {
	_, err := config.Source{Path: in.path, YAML: in.formatYAML(), DotEnv: in.formatDotEnv()}.Parse(in.kinds)
	validationErrors, _ := errors.AsType[config.ValidationErrors](err)
	for _, validationErr := range validationErrors {
		if !strings.HasSuffix(validationErr.Message, "} is empty") {
			messages = append(messages, validationErr.Message+"\n    "+validationErr.Hint)
		}
	}
	return messages
}
