# Completion for pulsegate. Where it offers nothing, bash offers file names.
_pulsegate() {
	local -A subcommands flags values
	# TABLES

	local command=pulsegate flag='' word words
	for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
		if [[ -n $flag ]]; then
			[[ $word == = ]] || flag= # bash splits --flag=value in three
		elif [[ -n ${values["$command $word"]+set} ]]; then
			flag=$word
		elif [[ -n ${flags["$command $word"]+set} ]]; then
			command+=" $word"
		fi
	done

	word=${COMP_WORDS[COMP_CWORD]#=}
	if [[ -n $flag ]]; then
		words=${values["$command $flag"]}
	elif [[ $word == -* ]]; then
		words=${flags["$command"]}
	else
		words=${subcommands["$command"]}
	fi
	mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}
complete -o default -F _pulsegate pulsegate
