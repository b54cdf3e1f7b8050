"""Tables that are made of chosen rows at load time: packed blocks and mixtures."""
