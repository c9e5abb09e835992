"""What every layer uses: errors, dtypes, tensors on disk, threads."""
