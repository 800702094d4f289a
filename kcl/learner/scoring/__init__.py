"""How well a fit does on images that it has not learned, and what follows from that."""
