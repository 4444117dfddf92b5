"""The Kalman filter that fits, smooths and forecasts."""
