"""From run folders to tables, figures and one offline page."""
