package view

import (
	"fmt"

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
	width := max(len("USER"), nameColumn(list, func(u User) string { return u.User }))
	fmt.Fprintf(v.out, "%-*s  %-13s  FILE\n", width, "USER", "HASH")
	for _, u := range list {
		fmt.Fprintf(v.out, "%-*s  %-13s  %s\n", width, words.Safe(u.User), u.Hash, words.Safe(u.File))
	}
}
