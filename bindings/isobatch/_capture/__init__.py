"""`capture_step`: a training step that a GPU replays as one CUDA graph."""
