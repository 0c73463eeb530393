package view

import (
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/cli/words"
)

// NewUser is a user that was added, with its password if that was made for it.
type NewUser struct {
	User     string `json:"user"`
	Password string `json:"password,omitempty"`
}

// NewUser writes a new user's password.
func (v View) NewUser(u NewUser) {
	if u.Password == "" {
		v.Say("The password is set.")
		return
	}
	v.Say("This password is shown only once:")
	v.Item(u.User + ":" + u.Password)
}

// User describes a login without giving it away.
type User struct {
	User string `json:"user"`
	Hash string `json:"hash"` // its scheme
	File string `json:"file"`
}

// Users writes one line a user.
func (v View) Users(list []User) {
	if len(list) == 0 {
		v.Say("There are no users. `pulsegate user add NAME` makes one.")
		return
	}
	t := new(table)
	t.add("USER", "HASH", "FILE")
	for _, u := range list {
		t.add(words.Name(u.User), u.Hash, words.Safe(u.File))
	}
	v.table(t)
}
