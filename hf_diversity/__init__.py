"""How diverse must training data be, and in which way?"""
