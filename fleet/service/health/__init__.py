"""How the whole fleet is doing, and what is wrong with it."""
