"""Training and decoding of a pack of adapters on one device. Independent of Ray and of the rest of dyssweep."""
