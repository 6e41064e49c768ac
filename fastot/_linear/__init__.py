"""Images as clouds, the barycenter of clouds, and transport made linear around a reference."""
