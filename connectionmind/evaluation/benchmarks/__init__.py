"""`connectionmind bench`: the model against tuned peers, and what each of its parts is worth."""
