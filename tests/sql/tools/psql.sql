\dn shop
\dt shop.*
\dv shop.*
\di shop.*
\d shop.customers
\d shop.orders
\d shop."Odd Name"
\d shop.totals
\d shop.orders_pkey
SET search_path = shop;
\dt
\d orders
\copy orders TO STDOUT
\copy customers (name, code) TO STDOUT (FORMAT csv, HEADER)
\copy (SELECT note, total FROM orders ORDER BY customer) TO STDOUT CSV
