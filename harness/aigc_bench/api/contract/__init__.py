"""`plugin test`: checks a plugin against its contract."""
