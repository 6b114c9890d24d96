PRAGMA application_id = 0x53464631;
PRAGMA user_version = 1;
CREATE TABLE fence (protocol TEXT, run_id TEXT, epoch INTEGER, worker TEXT, nonce TEXT, state TEXT);
INSERT INTO fence VALUES ('attempt-fence/1', 'nightly-build', 3, 'café #2', '00112233445566778899aabbccddeeff', 'open');
CREATE TRIGGER fence_kept BEFORE DELETE ON fence
BEGIN SELECT RAISE(ABORT, 'a fence is never deleted'); END;
CREATE TRIGGER fence_single BEFORE INSERT ON fence
BEGIN SELECT RAISE(ABORT, 'a fence has one row'); END;
CREATE TRIGGER fence_one_way BEFORE UPDATE ON fence
WHEN (old.state, new.state, new.rowid, new.protocol, new.run_id, new.epoch, new.worker, new.nonce)
IS NOT ('open', 'fenced', old.rowid, old.protocol, old.run_id, old.epoch, old.worker, old.nonce)
BEGIN SELECT RAISE(ABORT, 'a fence only goes from open to fenced'); END;
