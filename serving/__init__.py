"""Conversations, as the terminal and the web page hold them."""
