# frozen_string_literal: true

Jobgate.configure do |gate|
  gate.group 'billing', limit: 1
  gate.rule 'NewsMailer#digest', key: ->(account) { account.name }, key_limit: 1
end
