"""Mathematical functions of f32 and f64 expressions, written once for all targets."""
