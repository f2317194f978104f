"""What every other package rests on: options, seeds, files and run folders."""
