development: &shop
  adapter: sqlite3
  database: shop.sqlite3
  timeout: 20000
production: *shop
