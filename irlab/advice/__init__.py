"""Why a kernel is slow, and the edits that the model of time expects to help."""
