"""The f32 projection that makes up most of a transformer's Q, K, V, O and feed-forward work."""
