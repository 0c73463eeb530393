package tables

import "testing"

func TestEditsWaitUntilTheyAreWritten(t *testing.T) {
	var p Pending
	a, b := Key{1, "a"}, Key{1, "b"}
	p.Apply(Put, a, []byte("old"))
	p.Apply(Put, b, []byte("old"))
	p.Take(false)
	p.Apply(Put, a, []byte("newer"))
	recent, all := p.Take(false)
	p.Written()
	if len(recent) != 1 || string(all[a].Value) != "newer" || string(all[b].Value) != "old" || p.Unwritten != 0 {
		t.Errorf("took %v and %v, and %d bytes are left", recent, all, p.Unwritten)
	}
}

func TestNewKeyThatIsDeletedLeavesNothingHoweverManyCommitsFail(t *testing.T) {
	for failures := range 3 {
		var p Pending
		p.Apply(PutNew, Key{}, []byte("v"))
		p.Apply(PutLazy, Key{}, []byte("w"))
		for range failures {
			p.Take(true)
		}
		p.Apply(Delete, Key{}, nil)
		if _, all := p.Take(true); len(all) != 0 || p.Unwritten != 0 {
			t.Errorf("took %v, and %d bytes are left", all, p.Unwritten)
		}
	}
}

func TestStoredKeyThatIsRemadeAndDeletedStaysDeleted(t *testing.T) {
	var p Pending
	p.Apply(Delete, Key{}, nil)
	p.Take(false)
	p.Apply(PutNew, Key{}, []byte("v"))
	p.Take(false)
	p.Apply(Delete, Key{}, nil)
	if _, all := p.Take(false); !all[Key{}].Deleted {
		t.Errorf("took %v", all)
	}
}
