"""Word problems with worked solutions: their answers, their circuits, and variants of them."""
