# frozen_string_literal: true

class Charge
  include Sidekiq::Job
  include Jobgate::Job
  jobgate group: 'billing'
end
