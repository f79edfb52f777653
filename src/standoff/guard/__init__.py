"""Counter-Attack: flagging inputs that are not robust."""
