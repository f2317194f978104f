"""What a trained model holds inside: how its hidden states cluster, and which heads recall which facts."""
