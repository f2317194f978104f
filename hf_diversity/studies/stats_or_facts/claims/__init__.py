"""Every testable claim of the paper, in our words, with its measurement and its rule."""
