"""The metadata of stored states: definitions, headers and the rules for merging them."""
