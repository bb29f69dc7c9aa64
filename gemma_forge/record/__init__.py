"""One account of each host: typed events, their store, and the state that follows from them."""
