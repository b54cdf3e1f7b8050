"""Readers of sentences, tags and dialogues."""
