package tables

import "testing"

func TestFailedCommitGoesBackBeneathNewerWrites(t *testing.T) {
	var p Pending
	a, b := Key{1, "a"}, Key{1, "b"}
	p.Apply(Put, a, []byte("old"))
	p.Apply(Put, b, []byte("old"))
	taken := p.Take(false)
	p.Apply(Put, a, []byte("newer"))
	p.Finish(taken, true)
	taken = p.Take(false)
	p.Finish(taken, false)
	if string(taken[a].Value) != "newer" || string(taken[b].Value) != "old" || p.Unwritten != 0 {
		t.Errorf("took %v, and %d bytes are left", taken, p.Unwritten)
	}
}

func TestNewKeyThatIsDeletedLeavesNothing(t *testing.T) {
	var p Pending
	p.Apply(PutNew, Key{}, []byte("v"))
	p.Apply(PutLazy, Key{}, []byte("w"))
	p.Apply(Delete, Key{}, nil)
	if taken := p.Take(true); len(taken) != 0 || p.Unwritten != 0 {
		t.Errorf("took %v, and %d bytes are left", taken, p.Unwritten)
	}
}
