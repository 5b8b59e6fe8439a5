"""Readers of what earlier releases stored. Each turns an old format into today's, and is loaded only for one."""
