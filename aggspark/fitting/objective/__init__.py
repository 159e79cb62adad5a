"""Families and losses: rows' scores go in, and derivatives by those scores come out. No model is known here."""
