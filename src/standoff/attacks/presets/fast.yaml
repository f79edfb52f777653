# One attack with smoothed gradients, within a budget of model calls for each input.
format: 1
attacks:
  smoothed: {calls: 1000}
