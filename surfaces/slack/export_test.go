package slack

var Layout = layout
