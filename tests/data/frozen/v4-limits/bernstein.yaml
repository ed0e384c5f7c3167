provider_availability:
  roles:
    developer:
      chain:
        - {adapter: claude, model: opus}
        - {adapter: paid, model: opus}

turnout:
  roles:
    developer:
      budget: {usd: 2, tokens: 3000000}
  adapters:
    paid: {extends: claude, daily_usd: 20, last_resort: true, price: {input: 1.25, output: 10}}
