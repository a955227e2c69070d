"""State in two layers: the store holds ordered bytes, and tables give operators frames."""
