"""Conversations, as the terminal, the web page, HTTP and MCP hold them."""
