-- A journal as format 1 stores it. Every later release must open it.
CREATE TABLE entries (id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL, fabric TEXT, kind TEXT, summary TEXT, details TEXT);
CREATE TABLE intents (fabric TEXT PRIMARY KEY, time REAL, circuits TEXT);
INSERT INTO entries VALUES (7, 1798200000.5, 'paper', 'rewire', 's1-s3 s2-s4 to s1-s2 s3-s4', '{"stages": 2}');
INSERT INTO intents VALUES ('paper', strftime('%s'), '[[["s1", 1], ["s2", 1]]]');
PRAGMA application_id = 1297108046;
PRAGMA user_version = 1;
