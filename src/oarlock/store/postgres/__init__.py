"""The store on PostgreSQL. Only this folder imports psycopg and procrastinate."""
