"""From messages to decisions. It does no input or output, so the journal can play it again."""
