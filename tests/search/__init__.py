"""A seeded search for wrong answers: it draws data and sends it down every route."""
