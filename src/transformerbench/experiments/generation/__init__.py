"""How quickly a decoder generates tokens."""
