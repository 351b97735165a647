"""OpenAI's and Anthropic's protocols: messages, completions, streams, refusals and the client."""
