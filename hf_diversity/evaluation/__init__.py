"""Getting outputs from models, and turning them into recorded scores."""
