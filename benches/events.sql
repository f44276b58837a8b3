-- What people ask of a log of events. Each order is total, so that answers can be compared.

SELECT count(*) FROM events WHERE status >= 500;

SELECT sum(bytes), avg(duration_ms), max(score), sum(price) FROM events WHERE NOT is_bot;

SELECT count(DISTINCT user_id) FROM events;

SELECT count(DISTINCT url) FROM events;

SELECT event_type, count(*) AS n, count(DISTINCT user_id) FROM events GROUP BY 1 ORDER BY n DESC, 1;

SELECT country, count(DISTINCT session_id) AS sessions, count(DISTINCT search_phrase), avg(duration_ms)
FROM events GROUP BY 1 ORDER BY sessions DESC, 1 LIMIT 10;

SELECT user_id, count(*) AS n FROM events GROUP BY 1 ORDER BY n DESC, 1 LIMIT 10;

SELECT url, count(*) AS n FROM events GROUP BY 1 ORDER BY n DESC, 1 LIMIT 10;

SELECT search_phrase, count(DISTINCT user_id) AS users FROM events
WHERE search_phrase IS NOT NULL GROUP BY 1 ORDER BY users DESC, 1 LIMIT 10;

SELECT user_id, url, count(*) AS n FROM events GROUP BY 1, 2 ORDER BY n DESC, 1, 2 LIMIT 10;

SELECT session_id, ip, count(*) AS n, sum(bytes) FROM events GROUP BY 1, 2 ORDER BY n DESC, 1, 2 LIMIT 10;

SELECT count(*) FROM events WHERE url LIKE '%/garden/%';

SELECT city, min(url), count(*) AS n FROM events
WHERE title ILIKE '%winter%boots%' AND referrer NOT LIKE '%.search.%' GROUP BY 1 ORDER BY n DESC, 1 LIMIT 10;

SELECT split_part(referrer, '/', 3) AS site, count(*) AS n, avg(length(referrer)) FROM events
WHERE referrer IS NOT NULL GROUP BY 1 ORDER BY n DESC, 1 LIMIT 20;

SELECT regexp_replace(url, '^https://([^/]+)/.*$', '\1') AS host, count(*) AS n FROM events
GROUP BY 1 ORDER BY n DESC, 1 LIMIT 20;

SELECT event_id, event_time, user_id, url, title, user_agent, m1, m20 FROM events
ORDER BY duration_ms DESC, event_id LIMIT 10;

SELECT url, event_id FROM events WHERE status = 404 ORDER BY url, event_id LIMIT 10;

SELECT event_id, event_time, url, title, city FROM events WHERE user_id = (SELECT min(user_id) FROM events)
ORDER BY event_id LIMIT 100;

SELECT date_trunc('hour', event_time) AS hour, count(*), count(*) FILTER (WHERE status >= 400) FROM events
WHERE event_date BETWEEN DATE '2025-03-10' AND DATE '2025-03-12' GROUP BY 1 ORDER BY 1;

SELECT device, sum(m1), sum(m2), sum(m3), sum(m4), sum(m5), sum(m6), sum(m7), sum(m8), sum(m9), sum(m10),
       max(m11), max(m12), max(m13), max(m14), max(m15), min(m16), min(m17), min(m18), min(m19), min(m20)
FROM events GROUP BY 1 ORDER BY 1;

SELECT browser, median(duration_ms), stddev(score) FROM events GROUP BY 1 ORDER BY 1;

SELECT count(*) FROM (
    SELECT event_time, lag(event_time) OVER (PARTITION BY user_id ORDER BY event_time, event_id) AS earlier FROM events
) AS visits WHERE earlier IS NULL OR event_time > earlier + INTERVAL '30 minutes';

SELECT event_type, count(*) FROM (
    SELECT event_type, row_number() OVER (PARTITION BY session_id ORDER BY event_id DESC) AS place FROM events
) AS placed WHERE place = 1 GROUP BY 1 ORDER BY 1;

SELECT max(recent) FROM (
    SELECT sum(bytes) OVER (PARTITION BY country ORDER BY event_id ROWS 99 PRECEDING) AS recent FROM events
) AS moving;

SELECT event_date, country, revenue FROM (
    SELECT event_date, country, sum(price) AS revenue,
           rank() OVER (PARTITION BY event_date ORDER BY sum(price) DESC) AS place
    FROM events WHERE price IS NOT NULL GROUP BY 1, 2
) AS ranked WHERE place <= 3 ORDER BY 1, 2;

SELECT count(DISTINCT carts.user_id) FROM events AS carts JOIN events AS orders
ON carts.session_id = orders.session_id AND carts.event_time < orders.event_time
WHERE carts.event_type = 'cart' AND orders.event_type = 'order';
