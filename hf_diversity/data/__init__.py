"""Users' data: files, their formats, and the one `Example` type that every command reads them as."""
