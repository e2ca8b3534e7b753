"""Keys, planning, dispatch, progress and stored records."""
