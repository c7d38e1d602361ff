"""From raw strings to words, phrases, topics and pretrained vectors. Nothing here sees T or Y."""
