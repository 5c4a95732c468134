"""Why a kernel takes the time that it does: the model's figures, beside the measured ones."""
