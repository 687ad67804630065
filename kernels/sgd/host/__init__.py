"""The steps of SGD that both backends share."""
