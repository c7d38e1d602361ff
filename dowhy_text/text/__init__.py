"""From raw strings to words, phrases and pretrained vectors. Nothing here sees T or Y."""
